"""Polylines, trees and curves drawn on images."""
