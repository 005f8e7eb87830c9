"""From a log-density to weighted draws."""
