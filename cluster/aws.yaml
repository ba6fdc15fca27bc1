# What vm.yaml needs on AWS: a bucket, two roles, a security group and a placement group.
#   aws cloudformation deploy --stack-name actwise --template-file cluster/aws.yaml \
#     --capabilities CAPABILITY_NAMED_IAM --parameter-overrides Vpc=VPC_ID SshFrom=YOUR_IP/32
#   aws cloudformation describe-stacks --stack-name actwise --query 'Stacks[0].Outputs'
Parameters:
  Vpc: {Type: "AWS::EC2::VPC::Id"}
  SshFrom: {Type: String, Description: The addresses that may reach the head.}
Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
  Placement:
    Type: AWS::EC2::PlacementGroup
    Properties: {Strategy: cluster}
  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: actwise nodes
      VpcId: {Ref: Vpc}
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: SshFrom}}
      SecurityGroupEgress:
        - {IpProtocol: "-1", CidrIp: 0.0.0.0/0}
  # EFA's traffic is not IP, so the group must name itself in both directions.
  FromNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties: {GroupId: {Ref: Nodes}, IpProtocol: "-1", SourceSecurityGroupId: {Ref: Nodes}}
  ToNodes:
    Type: AWS::EC2::SecurityGroupEgress
    Properties: {GroupId: {Ref: Nodes}, IpProtocol: "-1", DestinationSecurityGroupId: {Ref: Nodes}}
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns: ["arn:aws:iam::aws:policy/AmazonEC2ContainerRegistryReadOnly"]
  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      ManagedPolicyArns:
        - arn:aws:iam::aws:policy/AmazonEC2ContainerRegistryReadOnly
        - arn:aws:iam::aws:policy/AmazonEC2FullAccess
      Policies:
        - PolicyName: start-workers
          PolicyDocument:
            Statement:
              - {Effect: Allow, Action: "iam:PassRole", Resource: {"Fn::GetAtt": [WorkerRole, Arn]}}
              - {Effect: Allow, Action: "ssm:GetParameters", Resource: "arn:aws:ssm:*::parameter/aws/service/*"}
  BucketAccess:
    Type: AWS::IAM::Policy
    Properties:
      PolicyName: bucket
      Roles: [{Ref: HeadRole}, {Ref: WorkerRole}]
      PolicyDocument:
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: [{"Fn::Sub": "${Bucket.Arn}"}, {"Fn::Sub": "${Bucket.Arn}/*"}]
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: actwise-head, Roles: [{Ref: HeadRole}]}
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: actwise-worker, Roles: [{Ref: WorkerRole}]}
Outputs:
  BUCKET: {Value: {Ref: Bucket}}
  GROUP: {Value: {Ref: Nodes}}
  PLACEMENT: {Value: {Ref: Placement}}
