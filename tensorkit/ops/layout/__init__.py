"""Ops that only move elements: each plan is a list of strided copies."""
