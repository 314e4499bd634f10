"""The commands that are not studies. Each is one public function."""
