"""The rules of format 1, by which runs and certificates of that format are still judged.

A certificate must verify under the rules that it was made with, so nothing here may change.
"""
