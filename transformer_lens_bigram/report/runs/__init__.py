"""The folders of results that whole runs leave."""
