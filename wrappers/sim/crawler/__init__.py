"""This package holds the built-in Crawler."""

from .scene import CrawlerEnv, CrawlerScene, CrawlerVectorEnv

__all__ = ["CrawlerEnv", "CrawlerScene", "CrawlerVectorEnv"]
