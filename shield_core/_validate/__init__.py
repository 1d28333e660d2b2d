"""From clean JSON to a value of the caller's schema, or to the reasons why it is none."""
