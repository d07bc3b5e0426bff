"""Folders of files, through fsspec: on disk, S3, Azure, SMB and HDFS."""
