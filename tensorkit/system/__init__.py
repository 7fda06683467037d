"""What tensorkit asks of the operating system and the installation. It imports nothing else of ours."""
