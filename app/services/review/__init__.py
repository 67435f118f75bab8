"""Reviewers' labels, their queue, and what graders learn from them."""
