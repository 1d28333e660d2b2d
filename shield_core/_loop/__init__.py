"""Asking one model, the strategies of recovery, the budget and the drivers."""
