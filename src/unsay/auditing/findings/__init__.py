"""From an audit's stored numbers to its findings, without torch or the request's text."""
