#!/usr/bin/env bash
# Compiles the program with Cerebras SDK 2.10, runs it in the SDK's simulator and checks the result.

set -e

cslc layout.csl --arch=$arch --fabric-dims=$dims --fabric-offsets=4,1 --memcpy --channels=$channels -o out
# For a real system, give cslc the dimensions of the whole fabric, $fabric, and run.py --cmaddr IP:PORT.
cs_python run.py --name out
