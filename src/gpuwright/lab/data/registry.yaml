version: 0.1
log:
  level: warn
  accesslog:
    disabled: true
storage:
  filesystem:
    rootdirectory: registry
http:
  addr: @@{address}
  secret: lab
  relativeurls: true
