"""Several sources whose rows belong together by an id, read as one."""
