"""Composites that importers and rewrites share. Each builds the plainest ops that do the job."""

from schemas.builder.arrange import *
