"""Certificates, and what a run may keep of the request once it has one."""
