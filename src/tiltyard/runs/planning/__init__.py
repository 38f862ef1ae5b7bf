"""From a request to a frozen plan. All that can be refused is refused here, before anything is spent."""
