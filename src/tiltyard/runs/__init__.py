"""The task loop: route, attempt, referee, decide. Its whole state is in the ledger."""
