"""Where the lake keeps its files: a local folder or S3, behind one interface, and how AWS is signed in to."""
