"""Personal data: its usual fields, and finding one person in a company's records."""
