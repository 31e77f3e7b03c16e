"""Algebra on shapes, strides and addresses. Needs no framework."""
