"""No passes, but what the many that make one kind of local change are built on."""
