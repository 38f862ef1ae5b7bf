"""The dashboard's views and actions: functions of the source and a request's fields."""
