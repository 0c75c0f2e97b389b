"""Influence in support vector machines, through their dual problem."""
