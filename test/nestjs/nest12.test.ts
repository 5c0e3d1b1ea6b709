// needs: redis
import { behaviour } from './behaviour.js';

behaviour(12);
