"""What any program needs of its host: atomic files, memory and disk, failed downloads."""
