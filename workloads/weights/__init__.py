"""Brings a language model's files to the machine, in the form that its engine reads."""
