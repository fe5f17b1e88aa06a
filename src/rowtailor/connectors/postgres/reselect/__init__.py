"""Reads again the large values that an update left out and a filter needs.

Under the default replica identity, PostgreSQL does not send a value that is stored out of line and
has not changed. The table has it, but only as of now. So the value is put into the event only once
the stream shows that nothing has changed it in between, and the event waits until then.
"""
