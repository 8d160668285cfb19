"""Each op's public function and its gradient."""
