"""The version, which serialised operations carry too."""

VERSION = "0.2.0.dev0"
