"""Whether a bundle computes the right values on the device that it finds itself on."""
