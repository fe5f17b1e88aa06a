from rowtailor.testing.contract import MirrorContract


class TestTableSink(MirrorContract):
    pass
