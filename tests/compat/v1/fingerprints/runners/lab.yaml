kind: process
