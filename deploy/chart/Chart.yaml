apiVersion: v2
name: covtrace
description: Records which code of labelled pods runs, and where their time goes
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
