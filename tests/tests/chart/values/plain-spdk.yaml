image:
  repository: example.com/spdk-agent
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullSecrets: [pull]
staticInstance: {socket: /var/run/spdk/spdk.sock, port: 8009, credentialsSecret: rpc}
tls: {provider: secrets, clientAuth: disabled}
log: {level: debug, format: json}
agent:
  listen: "::"
  opsPort: 19422
  podLabels: {team: storage}
  podAnnotations: {example.com/note: "1"}
  extraArgs: [--hold]
  extraEnv: [{name: SPDK_AGENT_STALL_TIMEOUT, value: "5"}]
services: {create: false}
admissionPolicy: {create: false}
