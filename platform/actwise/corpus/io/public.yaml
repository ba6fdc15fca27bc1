sgd:
  credit: Schema-Guided Dialogue, Rastogi et al. 2020
  license: CC BY-SA 4.0
  repository: google-research-datasets/dstc8-schema-guided-dialogue
  commit: e852981ae3
  files:
    - train/dialogues_{001..127}.json
    - dev/dialogues_{001..020}.json
    - test/dialogues_{001..034}.json
  sha256:
    dev/dialogues_001.json: fe3a8ed9e160c15e20e7cfd16d03734b4473df0d3864f2ad687ea9eeee5eea52
    dev/dialogues_004.json: d379a5149a86304a22162531e122ff9a7b8e9e46178789a5170e0a7091dd2bbf
    dev/dialogues_009.json: 92479f0285dcb5db0d50f51b27a86aa0368a62214c575ad5cdd74299372fa71f
    dev/dialogues_014.json: aca7316a63a215bcdeb95189c2e3259f50cd29da9a77deaa264b92ba737b8e95
    test/dialogues_001.json: 1fa13b0fe607100bc66ed15e0490df9c52a2cec087ca9733e0f506755eef0ada
    test/dialogues_005.json: 9f344d5660b5d8bf6935f72cf4dc11149caaf9febf688fd748eacbe262c67c2b
    test/dialogues_013.json: b31c288da94b084e4963e7eda27e11922c7c230e9de0bb159856facb442684bc
    test/dialogues_021.json: 7259172a6ba19f5d065fe95b4ae41755c6ac32cf2fec80fae6d52d94b8a10a1d
    train/dialogues_001.json: 5ce28a6e656bc88c1da29c983d243d5a81eb37de92698da3864d1cf02894ca24
    train/dialogues_004.json: 4f4aa821e01d7d9efd44c2e89264d37e428045e7058bf3b3c6be0eaec09eddce
    train/dialogues_007.json: 59adf47264e106df1ce4a59d2c88e95b5a12497e6f5e3e5464381c2a7526837c
    train/dialogues_010.json: d8658cd35bd4b6d274720d14308ec721f238d70cc37ea947c38f9d83a0267c1b
    train/dialogues_013.json: c6592a97753a8d3be8bae0099b3877e21f293a12d8daf9bcdcbec7289d5f1be3
    train/dialogues_016.json: 5a7d85a3058f38bf40290782721865c3d816f43841e0cd302b21167eefecf449
    train/dialogues_019.json: 96adb06dd0605bb3536bc5e795d045d745a035e9d1c2ed05f7e89937fe883fb9
    train/dialogues_022.json: 01a403f462a62b324f94de598c279b5adbaee55ac10c7aed72d798aa5924c510
    train/dialogues_025.json: 8305b0d85317d77c5b6ebf128ba4d5e2410e248071a49eb2e05b1ee347c1833d
    train/dialogues_028.json: 225af9eebcb34f90ab1c9634c5771c9e6179019fdb903884ff70a5833b77620c
    train/dialogues_031.json: 45e31767734dc89d825b8f84c37fdd258250bb1e0b63d8a8e775c99dde07547e
    train/dialogues_034.json: 782a499577aba5dc0f11edb6ed803cb8023bd4828a914cb4ff712966604e36cb
    train/dialogues_038.json: 936ee784006908d323d558b84e1646dd932a3b4978bc03deafa1da6e2776e6f0
    train/dialogues_041.json: d24455e00ea88b20a94cfd54581b30b224c207b20a197484ef9b27022af47f05
    train/dialogues_044.json: 8d3024399540122bef422925f2508ead00bcd85e4f07e16236de87747555fe5f
    train/dialogues_048.json: 882d7c255da334163b024a6fd511c5eaeedfd507da4db350e4ed2cde393cc787
    train/dialogues_057.json: 7586422916e6f7c943b97b304f2724e6eefbe4ee1dd42b9d45413c1fc457cfc2
    train/dialogues_062.json: 4c4d76ffc33419e835087d081ff1d469f0b9e65b8d5c372b43d4680c286bbd45
    train/dialogues_067.json: d16cfeda3585639f9ccbac0b5d1fa5c755d9b87bafa95ac737ddd40d7b1fe7a7
    train/dialogues_087.json: 1b95dda470d3f0809bbbeb86cb99a9a322a81fd1a96e96735d953d5409331810
    train/dialogues_092.json: b9656f9135cefd1fe1bd175f4b45d74c2c2a558137a1f2d509771ccf7e8aff4b
    train/dialogues_099.json: fb7110d90b179fe43eaee15393422ae7fb0d522190a69495023f0cf9cadebcbb
    train/dialogues_106.json: 98b72cb9cea0b320fbc58e80977d48879005159156d4e7c19b7905a6723f3d5f
    train/dialogues_113.json: 895cbdca09acff80c6a194dc44a293fd6875390ad5899720bc98f004eca7d99b
    train/dialogues_121.json: 952e6284dbacb2bebca8ba36ac3c942edb50d248b2395706facf6c95f3b84d1c
multiwoz:
  credit: MultiWOZ 2.1, Budzianowski et al. 2018 and Eric et al. 2019
  license: MIT
  repository: budzianowski/multiwoz
  commit: fe0c8e65cf
  files: [data/MultiWOZ_2.1.zip]
taskmaster:
  credit: Taskmaster 1, 3 and 4, Byrne et al.
  license: CC BY 4.0
  repository: google-research-datasets/Taskmaster
  commit: d92cb6af30
  files:
    - TM-1-2019/self-dialogs.json
    - TM-1-2019/woz-dialogs.json
    - TM-3-2020/data/data_{00..19}.json
    - TM-4-2024/data/data_{00..07}.json
  sha256:
    TM-4-2024/data/data_00.json: d9440d1a46e6ba9f8c680a77a7dc7a42b0b3266ef555aeac6160b0d5ac37c647
    TM-4-2024/data/data_01.json: 2577d6af1c9d7cc5540d5193206d35b000ebeff59925c1076ce724f1a85b8964
    TM-4-2024/data/data_02.json: b353618d9709c6bdeafa08682526e04047ad28d5f9acd65ed7878482a90d49df
simjoint:
  credit: Simulated Dialogue, Shah et al. 2018
  license: none stated
  repository: google-research-datasets/simulated-dialogue
  commit: 9c5752ffa6
  files: [sim-M/train.json, sim-M/dev.json, sim-M/test.json,
          sim-R/train.json, sim-R/dev.json, sim-R/test.json]
  sha256:
    sim-M/dev.json: 5afd669f6049c658f5abcc2e1c192d54565dfb2f639a16196e0176e0af28b2c8
    sim-M/test.json: ec663a1f94b005d4f0a83fd7b83b242785b976bf9613a3eea2b6e10ac1a6b894
    sim-M/train.json: 241086da5a732de470a7b7f899cd27a84648fd31d9d33159ef00ef3c3c831ea9
topical-chat:
  credit: Topical-Chat, Gopalakrishnan et al. 2019
  license: CDLA-Sharing-1.0
  repository: alexa/Topical-Chat
  commit: 7c939229cb
  files: [conversations/train.json, conversations/valid_freq.json, conversations/valid_rare.json,
          conversations/test_freq.json, conversations/test_rare.json]
  sha256:
    conversations/test_freq.json: 3c65693d59e40a1fb58ead35dcfe85fbcc88ea93a4d74557df620996f72c8f08
    conversations/valid_freq.json: d14e8bde94fa5556d4aad8fd3fb666df674e4fef8b4193c8c3c06c72822a366b
