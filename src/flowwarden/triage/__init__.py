"""Weighing findings together, and hiding those that people have ruled out."""
