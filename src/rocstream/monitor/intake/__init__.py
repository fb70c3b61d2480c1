"""From files and tables of scores or labels to windows."""
