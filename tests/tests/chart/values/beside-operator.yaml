besideOperator: true
probeOnly: {enabled: true}
controller: {enabled: true}
