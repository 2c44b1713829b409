"""From a request's schema, regular expression, grammar or tools to its token masks."""
