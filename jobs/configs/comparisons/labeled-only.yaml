# The unlabelled dialogs are left out.
labeled_share: 1
