"""Profiles, the policy and a repository's file: reading, checking and combining them."""
