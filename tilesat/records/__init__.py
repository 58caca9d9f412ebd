"""What has been measured: tuning logs, and the schedules that they hold for each kernel."""
