"""MySQL and MariaDB: loads tied to a binlog position, and the row binlog."""
