"""Files written by mysqldump and mariadb-dump, read as snapshots."""
