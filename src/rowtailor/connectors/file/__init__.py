"""Files of saved events, as a source and as a sink."""
