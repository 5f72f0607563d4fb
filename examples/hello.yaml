# regatta submit --follow examples/hello.yaml
name: hello
image: busybox
command: echo "Hello from $REGATTA_JOB_ID"
