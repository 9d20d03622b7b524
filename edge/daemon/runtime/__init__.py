"""Infrastructure for the daemon's services: worker threads, fault tracking and the event queue."""
