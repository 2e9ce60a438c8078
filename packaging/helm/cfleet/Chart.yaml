apiVersion: v2
name: cfleet
description: Runs cTrader bots, backtests and copy trading
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
