"""The folders of files that pipes read and write: on disk, S3, Azure, SMB and HDFS."""
