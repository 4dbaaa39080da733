# Backs up etcd to S3. The job can neither change the cluster nor decrypt a snapshot.
name: Backup
on:
  schedule:
    - cron: "41 2 * * *"
  workflow_dispatch:
permissions: {}
jobs:
  backup:
    # The runner must have ichor installed, and be able to reach the control plane nodes.
    runs-on: self-hosted
    steps:
      - run: (umask 077 && printenv CONTENTS > "$RUNNER_TEMP/talosconfig")
        env:
          CONTENTS: ${{ secrets.BACKUP_TALOSCONFIG }}
      - run: ichor backup --talosconfig "$RUNNER_TEMP/talosconfig" --recipient "$RECIPIENT" -o s3://backups/etcd --keep 14
        env:
          RECIPIENT: ${{ vars.BACKUP_AGE_RECIPIENT }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: ${{ vars.AWS_REGION }}
