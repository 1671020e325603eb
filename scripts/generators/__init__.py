"""Each module yields the path and the text of files that follow from the source."""
