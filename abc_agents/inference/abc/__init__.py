"""The ABC paper's samplers and statistics, which compare whole simulated episodes with the real ones."""
