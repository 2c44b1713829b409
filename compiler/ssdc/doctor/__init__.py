"""What `ssdc doctor` adds to the runtime's: building a whole tiny model on each platform."""
